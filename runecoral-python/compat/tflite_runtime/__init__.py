"""runecoral under the name of TensorFlow Lite's runtime."""

# The last release, whose interface this has.
__version__ = "2.14.0"
