"""Users' files, to and from the types of the layers below."""
