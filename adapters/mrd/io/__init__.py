"""Raw data on its way in and out: the wire, the kinds of file, and a client."""
