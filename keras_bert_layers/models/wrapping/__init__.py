"""A user's own functional model, made to stand where a task model's encoder and head would.

`calls` reads its graph, `rewriting` makes that the graph which we would have built, `wrapped` holds
the result, and `checking` tries it on two rows.
"""
