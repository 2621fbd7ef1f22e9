"""Asking for plans, and acting on them."""
