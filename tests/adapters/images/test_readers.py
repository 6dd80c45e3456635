import numpy as np
import pytest

from adapters.images.corpus import read_corpus
from adapters.images.dicom import read_dicom
from adapters.images.finding import find_files
from adapters.images.kspace import read_full_series
from adapters.scan import RefusedError
from tests.research import accelerated, head_case, write_corpus, write_dicom

PIXELS = np.arange(2 * 6 * 4).reshape(2, 6, 4)


def test_a_manifest_as_a_spreadsheet_saves_it_gives_the_same_slices(tmp_path):
    slices, manifest = write_corpus(tmp_path), tmp_path / "manifest.csv"
    text = manifest.read_text().replace("file", "File").replace("knee", ' "Knee"')
    manifest.write_text(text.replace("\n", "\r\n,,\r\n"), "utf-8-sig")
    for found, expected in zip(read_corpus(manifest), slices, strict=True):
        assert (found.subject, found.anatomy) == (expected.subject, expected.anatomy)
        assert (found.image == expected.image).all()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "must begin with"),
        (b"file;anatomy;subject", "comma-separated"),
        ("file,anatomy,subject".encode("utf-16"), "not UTF-8"),
        (b"file,anatomy,subject\n\n0.npz,knee", "line 3 has no subject"),
        (b"file,anatomy,subject\nmanifest.csv,knee,s", "not an npz file"),
        (b"file,anatomy,subject\nnan.npz,knee,s", "nan.npz: 'images' must hold finite"),
        (b"file,anatomy,subject\nobject.npz,knee,s", "not an npz file"),
    ],
)
def test_a_faulty_manifest_names_the_cause(tmp_path, content, cause):
    np.savez(tmp_path / "nan.npz", images=np.full((4, 4), np.nan))
    np.savez(tmp_path / "object.npz", images=np.array([print]))
    (tmp_path / "manifest.csv").write_bytes(content)
    with pytest.raises(RefusedError, match=cause):
        list(read_corpus(tmp_path / "manifest.csv"))


def test_dicom_frames_are_rescaled_and_labelled(tmp_path):
    labels = {"PatientID": "P", "BodyPartExamined": "KNEE"}
    path = write_dicom(tmp_path / "a", PIXELS, RescaleSlope=2, RescaleIntercept=1, **labels)
    slices = list(read_dicom(path))
    assert {(item.subject, item.anatomy) for item in slices} == {("P", "knee")}
    assert (np.array([item.image for item in slices]) == 2 * PIXELS + 1).all()


@pytest.mark.parametrize(
    "attributes",
    [
        {"Modality": "CT"},
        {"ImageType": ["ORIGINAL", "PRIMARY", "P"]},
        {"ImageType": ["ORIGINAL", "PRIMARY", "OTHER", "AI_RECON"]},
        {"ImageType": "DERIVED"},
        {"ComplexImageComponent": "PHASE"},
        {"PixelData": b"\0\0"},
    ],
)
def test_only_measured_mr_magnitudes_are_read(tmp_path, attributes):
    with pytest.raises(RefusedError):
        list(read_dicom(write_dicom(tmp_path / "a", PIXELS, **attributes)))


def test_padded_kspace_is_full_and_accelerated_kspace_is_not(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, kspace=np.pad(head_case().kspace, [(0, 0), (4, 4), (2, 2)]))
    assert next(read_full_series(path)).measurements.kspace.shape == (1, 4, 56, 44)
    for mask in ("uniform2", "2d-gaussian2"):
        np.savez(path, kspace=accelerated(mask)[0])
        with pytest.raises(RefusedError, match="not fully sampled"):
            next(read_full_series(path))


def test_a_file_is_found_once_and_a_corpus_by_its_manifest(tmp_path):
    write_corpus(tmp_path / "corpus")
    for name in ("a", ".hidden"):
        (tmp_path / name).touch()
    expected = [tmp_path / "a", tmp_path / "corpus/manifest.csv"]
    assert find_files([tmp_path, tmp_path / "a"]) == expected
