"""Pure functions from true and predicted values to figures."""
