"""Finding, loading and running a model. A cached run imports only spec, source and folder_hash, which need no torch."""
