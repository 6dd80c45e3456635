"""DICOM MR images: geometry, text rules, UIDs and the series writer."""
