import re
import shutil

import cv2
import numpy as np
import pandas as pd
import pydicom
import pytest
from click.testing import CliRunner
from PIL import Image, PngImagePlugin

from ropml import InputError
from ropml.cohort import CohortSource, import_cohort, read_imported, store_photo, write_imported
from ropml.cohort.table import RESERVED_COLUMNS
from ropml.commands import cli
from ropml.files import read_csv
from ropml.images import read_mask, read_photo, write_png
from ropml.measures import STUDY_CATALOGUE
from ropml.synthetic import CLASSES, SyntheticSettings, draw_cohort, draw_retina


def snapshot_files(directory):
    stats = {path: path.stat() for path in directory.rglob("*") if path.is_file()}
    return {
        p: (p.read_bytes(), s.st_mtime_ns, s.st_mode)
        for p, s in stats.items()
        if p.suffix != ".lock"
    }


def test_import_cohort_copies_no_identifier(clinic):
    photos = [draw_retina(0.5, 0.5, seed).photo for seed in range(3)]
    clean = photos[0].copy()
    cv2.putText(photos[0], "MARKED", (2, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 0))
    (png_info := PngImagePlugin.PngInfo()).add_text("Patient", "MARKED-png")
    Image.fromarray(photos[0]).save(clinic.images / "MARKED-a.png", pnginfo=png_info)
    Image.fromarray(photos[1]).save(clinic.images / "MARKED-b.jpg", comment="MARKED-jpeg")
    dataset = pydicom.Dataset()
    dataset.PatientName, dataset.StudyDate, dataset.SOPClassUID = (
        "MARKED^dicom",
        "20310917",
        "1.2.3",
    )
    dataset.set_pixel_data(photos[2], "RGB", 8)
    dataset.save_as(clinic.images / "MARKED-c", enforce_file_format=True)
    clinic.write_sheet(
        "image,patient,eye,visit,Grader,Plus,Notes",
        "MARKED-a,MARKED-1,OD,2031-09-17,Dr MARKED,plus,MARKED",
        "MARKED-b,MARKED-1,MARKED,2031-10-02,Dr MARKED,no,MARKED",
        "MARKED-c,MARKED-2,L,2031-10-02,Dr MARKED,no,MARKED",
        "MARKED-gone,MARKED-3,L,2031-10-02,Dr MARKED,no,MARKED",
    )
    input_snapshot = snapshot_files(clinic.images), clinic.labels.read_bytes()
    imported = clinic.run_import()

    key = (clinic.private_directory / "key").read_bytes()
    for path, (content, *_) in snapshot_files(clinic.source_directory).items():
        written = str(path.relative_to(clinic.source_directory)).encode() + content
        for marker in (b"marked", b"2031-", b"20310917", b"my photos", key):
            assert marker not in written.lower()
    grades = imported.grades.set_index("eye").loc[["right", "", "left"]]
    assert grades.visit.tolist() == ["1", "2", "1"]
    assert grades.patient.iloc[0] == grades.patient.iloc[1] != grades.patient.iloc[2]
    stored = read_photo(imported.get_photo_path(grades.id.iloc[0]))
    assert not stored[:20, :70].any() and (stored == clean).mean() > 0.99
    assert imported.left_out == {"missing file": 1}

    originals = read_csv(clinic.private_directory / "originals.csv").set_index("id").loc[grades.id]
    assert originals.patient.tolist() == ["MARKED-1", "MARKED-1", "MARKED-2"]
    assert originals.pseudonym.tolist() == grades.patient.tolist()
    assert (clinic.private_directory / "key").stat().st_mode & 0o077 == 0
    assert input_snapshot == (snapshot_files(clinic.images), clinic.labels.read_bytes())


def test_import_cohort_derives_pseudonyms_from_the_key(clinic, tmp_path):
    first = clinic.write_infants(3).run_import()
    second = import_cohort(clinic.build_source(), tmp_path / "other", tmp_path / "other key")
    assert first.grades.id.equals(second.grades.id)
    assert not set(first.grades.patient) & set(second.grades.patient)


def test_import_cohort_skips_unchanged_files(clinic, monkeypatch):
    clinic.write_infants(3).run_import()
    before = snapshot_files(clinic.source_directory), snapshot_files(clinic.private_directory)
    monkeypatch.setattr(Image, "open", None)
    clinic.run_import()
    assert before == (
        snapshot_files(clinic.source_directory),
        snapshot_files(clinic.private_directory),
    )
    (clinic.images / ".DS_Store").touch()
    clinic.run_import()
    assert before[0] == snapshot_files(clinic.source_directory)


def test_import_cohort_applies_changes_and_recovers_from_an_interruption(clinic):
    clinic.write_infants(3).run_import()
    replaced = clinic.write_photo("new0-0.png")
    imported = clinic.write_infants(2).run_import()
    assert any(
        np.array_equal(read_photo(imported.get_photo_path(id)), replaced)
        for id in imported.grades.id
    )
    assert set((clinic.source_directory / "photos").iterdir()) == set(
        map(imported.get_photo_path, imported.grades.id)
    )

    expected_contents = {
        path: content for path, (content, *_) in snapshot_files(clinic.source_directory).items()
    }
    imported.get_photo_path(imported.grades.id[0]).rename(
        clinic.source_directory / "photos/.draft-1-x.png"
    )
    (clinic.source_directory / "cohort.json").unlink()
    clinic.run_import()
    assert expected_contents == {
        path: content for path, (content, *_) in snapshot_files(clinic.source_directory).items()
    }


def test_import_cohort_changes_nothing_on_invalid_input(clinic):
    clinic.write_infants(3).run_import()
    before = snapshot_files(clinic.source_directory)
    with pytest.raises(InputError, match="pluss"):
        clinic.write_infants(4, "new.png,X,pluss").run_import()
    shutil.rmtree(clinic.images)
    with pytest.raises(InputError, match="not a directory"):
        clinic.run_import()
    assert before == snapshot_files(clinic.source_directory)


def test_import_cohort_rejects_a_study_inside_the_image_directory(clinic):
    clinic.source_directory = clinic.images / "study/data/source"
    with pytest.raises(InputError, match="separate directories"):
        clinic.write_infants(1).run_import()


def test_import_cohort_updates_a_changed_mask(clinic, tmp_path):
    clinic.write_sheet("image,patient,label", "new.png,1,plus")
    for mask in (np.eye(12, 16), np.eye(12, 16, 2)):
        write_png(tmp_path / "masks/new.png", mask)
        imported = clinic.run_import(masks=tmp_path / "masks")
        assert np.array_equal(read_mask(imported.get_mask_path(imported.grades.id[0])), mask)
    assert clinic.run_import().get_mask_path(imported.grades.id[0]) is None
    assert not list(clinic.source_directory.glob("masks/*"))


def test_keep_stores_numbers_and_text_and_rejects_identifiers(clinic):
    clinic.write_sheet(
        "image,patient,label,Weight,Camera,=Site,Seen,Name",
        ["new1.png", "1", "no", "1,25", "007", "=A1", "17/09/2031", "Ann"],
        ["new2.png", "2", "plus", "n/a", "010", "NA", "", "Bob"],
    )
    grades = clinic.run_import(keep=("Weight", "Camera", "=Site")).grades.sort_values("label")
    np.testing.assert_array_equal(grades.Weight, [1.25, np.nan])
    assert grades[["Camera", "=Site"]].to_numpy().tolist() == [["007", "=A1"], ["010", "NA"]]
    for name in ("Seen", "Name", "patient", "image"):
        with pytest.raises(InputError, match="out of --keep"):
            clinic.run_import(keep=(name,))


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *(("Seen", day) for day in ("17Sep2031", "17-Sep", "17. 9. 2031", "20310917_1030")),
        ("Chart", "AB123"),
        ("Original", "D:/new1.png"),
        ("Hospital No", "55"),
        ("has_disc", "1"),
    ],
)
def test_keep_rejects_dates_ids_and_reserved_names(clinic, name, cell):
    clinic.write_sheet(f"image,patient,label,{name}", f"new1.png,ab123,no,{cell}")
    with pytest.raises(InputError, match=r"out (of )?--keep"):
        clinic.run_audit(keep=(name,))


def test_reserved_columns_include_every_feature():
    assert all(re.fullmatch(RESERVED_COLUMNS, name) for name in STUDY_CATALOGUE)


def test_keep_stays_numeric_with_one_invalid_cell(clinic):
    rows = [f"new{n}.png,P{n},no,{900 + n},Marker 3" for n in range(25)]
    header = "image,patient,label,Weight,Camera"
    grades = clinic.write_sheet(header, *rows, "new.png,X,no,#DIV/0!,").run_audit(
        keep=("Weight", "Camera")
    )
    assert grades.grades.Weight.mean() == 912
    with pytest.raises(InputError, match=r"row 27: .*'about 900'"):
        clinic.write_sheet(header, *rows, "new.png,X,no,about 900,").run_audit(keep=("Weight",))


def test_write_imported_round_trips_a_synthetic_cohort(tmp_path):
    cohort = draw_cohort(SyntheticSettings(infants=3, photographs=1))
    photos = [
        draw_retina(row.tortuosity, row.dilation, row.seed).photo for row in cohort.itertuples()
    ]
    cohort["id"] = [store_photo(tmp_path, photo) for photo in photos]
    write_imported(tmp_path, cohort, CLASSES, ordered=True, synthetic=True)
    imported = read_imported(tmp_path)
    pd.testing.assert_frame_equal(imported.grades, cohort)
    assert imported.synthetic and np.array_equal(
        read_photo(imported.get_photo_path(cohort.id[2])), photos[2]
    )

    (tmp_path / "cohort.json").write_text('{"format": 4}')
    with pytest.raises(InputError, match="format 4"):
        read_imported(tmp_path)


def test_cohort_source_round_trips_through_json(clinic):
    source = clinic.build_source(patient_pattern=r"(\d+)_", grades={"007": "NA"}, split_column="")
    assert CohortSource.model_validate_json(source.model_dump_json()) == source


def test_import_cohort_reads_dicom_laterality(clinic):
    for name in "abc":
        dataset = pydicom.Dataset()
        dataset.SOPClassUID, dataset.ImageLaterality = "1.2.3", "L"
        dataset.set_pixel_data(clinic.write_photo(), "RGB", 8)
        dataset.save_as(clinic.images / f"{name}.dcm", enforce_file_format=True)
    clinic.write_sheet("image,patient,label,eye", "a,1,no,", "b,2,no,OS", "c,3,no,OD")
    imported = clinic.run_import()
    assert imported.grades.eye.tolist() == ["left", "left"]
    assert imported.left_out == {"two eyes": 1}


def test_write_imported_keys_the_split_by_patient(tmp_path):
    for ids in (["c", "a", "b"], ["f", "d", "e"]):  # the second call replaces the first ledger
        grades = pd.DataFrame({"id": ids, "patient": ["P1", "P2", "P1"], "label": "plus"})
        imported = write_imported(tmp_path, grades, ["plus"], ordered=True, key_by_patient=True)
        assert imported.ledger.to_numpy().tolist() == [
            ["0", "P2", "P2", ids[1], "plus"],
            ["0", "P1", "P1", ids[2], "plus"],
            ["0", "P1", "P1", ids[0], "plus"],
        ]


def test_import_command_amends_the_options_of_init(clinic, tmp_path, monkeypatch):
    def run_command(*arguments):
        return CliRunner().invoke(cli, list(map(str, arguments)))

    clinic.write_sheet("image,patient,label", "new1.png,A,no", "new2.png,A,plus")
    run_command("init", tmp_path / "study", "--images", clinic.images, "--labels", clinic.labels)
    monkeypatch.chdir(tmp_path / "study")
    text = "image;patient;label;Exam date;Größe\n"
    text += "new1.png;A;no;01/02/2024;1,057\nnew2.png;A;plus;02/03/2024;2,125\n"
    clinic.labels.write_bytes(text.encode("cp1252"))
    options = ["--keep-measurement", "Größe"]
    for option in (["--encoding", "cp1252"], ["--date-order", "dmy"], ["--decimal-mark", "comma"]):
        assert option[0] in str(run_command("import", *options).exception)
        options += option
    for arguments in (options, []):  # the second import reuses the recorded options
        assert run_command("import", *arguments).exit_code == 0
        grades = read_imported(clinic.source_directory).grades.sort_values("visit")
        assert grades.days_since_first_visit.tolist() == [0, 30]
        assert grades["Größe"].tolist() == [1.057, 2.125]
