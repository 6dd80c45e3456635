"""One package per outside world: MRD, DICOM files and the PACS."""
