"""Reading a user's containers into typed columns."""
