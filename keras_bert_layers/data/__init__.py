"""From a file or a table in memory to rows, with no TensorFlow.

`opening.as_table` makes any argument a `Table`. `columns.choose_roles` says which column is what,
as the task's `Schema` asks. `reading.read_rows` then gives the `Rows`.
"""
