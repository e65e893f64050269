"""The async client. `tools/generate.py` makes the blocking client from these modules."""
