"""The tasks: for each a `Task`, which knows its data, its loss, its answers and its scores."""
