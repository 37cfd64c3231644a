"""The run as robots and people see it: replies, its end, live settings and status. It needs no torch."""
