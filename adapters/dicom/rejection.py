"""IHE IOCM rejection notes, which ask a PACS to hide images that it has stored."""

from collections.abc import Sequence
from io import BytesIO

from highdicom.ko import KeyObjectSelection, KeyObjectSelectionDocument
from pydicom import config, dcmread
from pydicom.sr.coding import Code
from pydicom.uid import KeyObjectSelectionDocumentStorage, generate_uid

from adapters.dicom.attributes import MAKER, dataset_of

REJECTION_NOTE = KeyObjectSelectionDocumentStorage
_PATIENT_SAFETY = Code("113037", "DCM", "Rejected for Patient Safety Reasons")
_DESCRIPTION = "These images were filed under the wrong patient or study."
_SERIES_NUMBER = 9999
_STUDY = "StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "AccessionNumber"
_PATIENT = "PatientID", "PatientBirthDate", "PatientSex"
_MORE = (
    *("PatientName", "IssuerOfPatientID", "ReferringPhysicianName", "StudyDescription"),
    *("PatientIdentityRemoved", "DeidentificationMethod"),
)


def rejection_note(image: bytes, uids: Sequence[str]) -> bytes:
    """A file that rejects the images `uids` of the series to which the file `image` belongs.

    It stands in that series' study, and says nothing of whose images they really are.
    """
    first = dcmread(BytesIO(image), stop_before_pixels=True)
    series = "SOPClassUID", "SeriesInstanceUID", "Rows", "Columns"
    # Warnings about a name quote it, so highdicom is shown none, and pydicom checks none.
    with config.disable_value_validation():
        shared = {keyword: first.get(keyword) for keyword in (*_PATIENT, *_STUDY, *series)}
        images = [dataset_of(shared | {"SOPInstanceUID": uid}) for uid in uids]
        images[0].PatientName = None
        note = KeyObjectSelectionDocument(
            evidence=images,
            content=KeyObjectSelection(_PATIENT_SAFETY, images, description=_DESCRIPTION),
            series_instance_uid=generate_uid(None),
            series_number=_SERIES_NUMBER,
            sop_instance_uid=generate_uid(None),
            instance_number=1,
            manufacturer=MAKER,
            series_description="Rejection note",
            specific_character_set=first.SpecificCharacterSet,
        )
        note.update(dataset_of({keyword: first.get(keyword) for keyword in _MORE}))
        file = BytesIO()
        note.save_as(file, enforce_file_format=True)
    return file.getvalue()
