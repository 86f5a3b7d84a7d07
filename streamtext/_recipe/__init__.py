"""From a list of calls to the recipe that runs them."""
