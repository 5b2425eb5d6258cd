"""The key index, which gives each distinct key a small id. Start with `index`.

`hash_tables` number the values of one column, with the compiled loops in `integer_loops`,
`text_loops` and `hashing`. `key_types` says when two values are one key, `ordering` sorts keys,
and `similar` finds those that differ only in how they were typed.
"""
