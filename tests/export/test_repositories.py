import pytest

from warmline.export.rows import remote_of


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("git@github.com:acme/shop.git", "github.com/acme/shop"),
        ("https://GitHub.com/acme/shop/", "github.com/acme/shop"),
        ("ssh://git@github.com:22/acme/shop.git", "github.com/acme/shop"),
        ("https://me:to/k@en@github.com/acme/shop.git?token=1", "github.com/acme/shop"),
        ("/srv/git/shop.git", None),
        ("file:///srv/git/shop.git", None),
        ("C:/git/shop", None),
    ],
)
def test_a_repository_has_one_name_however_it_was_cloned_and_no_secret(tmp_path, url, name):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git" / "config").write_bytes(
        f'[remote "fork"]\r\n url = a.b:c\r\n[remote "origin"]\r\n\turl = {url}\r\n'.encode()
    )
    assert remote_of(str(tmp_path / "src")) == name
