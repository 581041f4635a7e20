"""What each stage computes. Both backends give the same bits for the same contract."""
