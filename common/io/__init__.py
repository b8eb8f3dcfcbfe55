"""Reading scans and contours, and writing masks. DICOM and ITK libraries load only when a file needs them."""
