"""Replays candidates on Ray actors.

`pool` is the campaign's end. `dispatcher` and `cluster` run in a child process, which is Ray's driver. `actor` and
`replay` run in the workers.
"""
