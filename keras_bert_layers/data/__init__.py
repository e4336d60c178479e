"""From a file or a table in memory to rows, with no TensorFlow.

`opening` makes any source a `Table`, `Roles` says which column is what, and `rows` joins the two.
"""
