"""The parts that `records/values.py` builds its codecs from."""
