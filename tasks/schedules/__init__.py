"""Schedules: making them, firing their ticks, and what an operator may do to them."""
