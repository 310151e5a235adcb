"""A file is replaced only if its recorded checksum shows that censorsim wrote it."""

import os
import shutil

import pytest
from support import draw_sample, run_study

from censorsim import InputError, examples
from censorsim.execution.replay import save_data
from censorsim.metrics.results import open_results
from censorsim.reporting.export import export_fits


@pytest.fixture(params=["export", "replay"])
def write_output(request, tmp_path):
    """A function of (path, seed) that writes what `export --to` or `replay --data` writes."""

    def write_export(path, seed):
        run_study(tmp_path, seed=seed, replicates=2)
        export_fits(open_results(tmp_path / "out"), path)

    def write_data(path, seed):
        save_data(path, draw_sample(seed))

    return write_export if request.param == "export" else write_data


@pytest.mark.parametrize("text", ["measure,printed\nols_se,0.1\n", "id,z,event,y\n1,2,1,2\n"])
def test_output_user_file_with_similar_content_is_preserved(tmp_path, write_output, text):
    (path := tmp_path / "mine.csv").write_text(text)
    with pytest.raises(InputError, match="is not a recorded output of this command"):
        write_output(path, 1)
    assert path.read_text() == text
    assert not list(tmp_path.glob(".*"))


def test_output_unmodified_file_is_replaced_but_copy_or_edit_is_not(tmp_path, write_output):
    write_output(path := tmp_path / "fits.csv", 1)
    copy_path = shutil.copy(path, tmp_path / "copy.csv")
    write_output(path, 2)
    assert path.read_text() != copy_path.read_text()
    with pytest.raises(InputError, match="is not a recorded output of this command"):
        write_output(copy_path, 2)
    path.write_text(edited_text := path.read_text() + "# Checked.\n")
    with pytest.raises(InputError, match="has been edited"):
        write_output(path, 2)
    assert path.read_text() == edited_text


def test_output_summary_or_named_pipe_is_rejected(tmp_path, write_output):
    run_study(tmp_path, "other", replicates=2)
    with pytest.raises(InputError, match="not a recorded output of this command, so it is left"):
        write_output(tmp_path / "other/summary.csv", 1)
    os.mkfifo(path := tmp_path / "pipe.csv")
    with pytest.raises(InputError, match="not a regular file"):
        write_output(path, 1)
    assert path.is_fifo()


def test_init_edited_schema_is_preserved(tmp_path, capsys):
    assert examples.SCHEMA_FILE_NAME in examples.copy_example("starter", tmp_path)
    path = tmp_path / examples.SCHEMA_FILE_NAME
    path.write_text(edited_text := path.read_text() + "\n")
    assert examples.SCHEMA_FILE_NAME not in examples.copy_example("starter", tmp_path)
    assert path.read_text() == edited_text
    assert "has been edited" in capsys.readouterr().err
