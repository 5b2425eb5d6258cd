"""Pages of HTML that need no script and no other file.

`experiments` and `replay` each build one page. They share the elements in `markup`, the SVG in
`charts`, and the style in `page.css`.
"""
