"""Small inputs for the tests of training, baselines and evaluation."""

import numpy as np
import pydicom
import torch

from recon_core.evaluation.cases import Case
from recon_core.prior.adm import AdmPrior
from recon_core.simulation.objects import random_shapes
from recon_core.simulation.phantom import head_kspace
from recon_core.types import Slice


def head_case(shape=(48, 40), coils=4, seed=0, domain="head"):
    return Case(f"head {seed}", domain, head_kspace(1, coils, shape, 0.003, seed)[0])


def accelerated(mask="uniform2", **head):
    """Undersampled k-space of one slice, and its true magnitude."""
    case = head_case(**head)
    return case.measure(mask).kspace, case.truth


def relative_error(image, truth):
    return np.linalg.norm(np.abs(image) - truth) / np.linalg.norm(truth)


def small_adm(**changes):
    torch.manual_seed(0)
    return AdmPrior(**{"widths": (32, 32), "head_width": 16, **changes})


def write_corpus(folder, seed=0):
    """Two subjects each of two anatomies. Returns their slices."""
    folder.mkdir(exist_ok=True)
    rng, rows, slices = np.random.default_rng(seed), ["file,anatomy,subject"], []
    for index, anatomy in enumerate(["brain", "knee"] * 2):
        images = np.array([1000 * random_shapes(rng, 80).numpy() for _ in range(2)], np.uint16)
        np.savez(folder / f"{index}.npz", images=images)
        rows.append(f"{index}.npz,{anatomy},s{index}")
        slices += [Slice(image, f"s{index}", anatomy) for image in images]
    (folder / "manifest.csv").write_text("\n".join(rows))
    return slices


def write_dicom(path, pixels, **attributes):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.Modality = pydicom.uid.MRImageStorage, "MR"
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "M"]
    dataset.set_pixel_data(pixels.astype(np.uint16), "MONOCHROME2", 16)
    dataset.update(attributes)
    dataset.save_as(path, enforce_file_format=True)
    return path
