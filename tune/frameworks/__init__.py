"""Callbacks that make Lightning's and Hugging Face's trainers a trial's loop.

Only users' code imports it. It may import `worker` and below. Start with `transformers.py`.
"""
