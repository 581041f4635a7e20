"""The grower: from gradients and bins to trees."""
