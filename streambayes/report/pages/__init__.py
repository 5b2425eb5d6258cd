"""Pages of HTML that need no other file, and read whole without a script.

`experiments` and `replay` each build one page, and `section` one experiment's part of the first.
They share the frame in `document`, the elements in `markup`, the SVG in `charts` and `axes`, and
the style in `page.css`.
"""
