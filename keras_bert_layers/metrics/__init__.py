"""Evaluation metrics, as pure functions of true and predicted values."""
