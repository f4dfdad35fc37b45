"""Pictures and video to and from arrays, with their metadata. Nothing here knows a model."""
