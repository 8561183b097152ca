"""Writes `.tflite` models and runs them on LiteRT, for the case generator and the digit trainer."""
