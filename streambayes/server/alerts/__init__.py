"""Runs the rules of `[[alerts]]` in a server, and delivers their alerts.

Start with `monitor.py`, whose thread evaluates the rules with the code of `streambayes.alerting`.
`notifier.py` hands what fires to an outbox for each webhook (`outbox.py`), in the form of
`notices.py`, once `storage.py` has put it on disk.
"""
