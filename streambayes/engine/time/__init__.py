"""Event time. `spec` has the options, `clock` how far time has come, and `windows` their edges.

`live_clock` keeps a stray time from moving a live engine's clock, and `backlog` holds its
watermark back while a source has earlier rows still to read.
"""
