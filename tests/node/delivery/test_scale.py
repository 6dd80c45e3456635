from dataclasses import replace

import numpy as np

from adapters.scan import Protocol
from tests.images import PATIENT
from tests.node.courier import CourierSite
from tests.peers import Storescp


def test_a_protocol_keeps_one_scale_within_an_exam_and_no_further(tmp_path):
    before = np.float32([[[1, 2]]])
    after = np.float32([[[1, 9]]])  # A vessel has filled with contrast.
    exam, other = (replace(PATIENT, study_uid=uid) for uid in ("1.2.3", "1.2.4"))
    scans = [(exam, "t1", before), (exam, "t1", after), (exam, "t2", after), (other, "t1", after)]
    with Storescp(tmp_path) as pacs, CourierSite(tmp_path, pacs.address()) as site:
        for identity, name, magnitudes in scans:
            scan = site.add(identity, protocol=Protocol(name), magnitudes=magnitudes)
            site.reaches(scan, "delivered")
        images = sorted(pacs.datasets(), key=lambda i: (i.StudyInstanceUID, i.SeriesNumber))
    tissue = [image.pixel_array[0, 0] for image in images]
    np.testing.assert_allclose(tissue, [2000] * 4 + [444] * 4, atol=2.5)
    assert images[2].pixel_array[0, 1] == 18000
