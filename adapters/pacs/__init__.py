"""DICOM peers: storage, storage commitment and the modality worklist."""
