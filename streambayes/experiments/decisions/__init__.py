"""What happens at a look: verdicts, the test of the split, and an entry in the history.

`schedule` says where among the rows the looks are. `looks` lays many of them end to end in a
`LookBatch`, on which `validity`, `verdicts` and `history` each work in one pass of NumPy.
"""
