import pytest

from frontlist.display import stylesheet


@pytest.mark.parametrize("kind", ["cards", "plain"])
def test_a_wide_table_fits_a_phone_only_as_cards(new_page, clipped, kind):
    cells = '<td class="number" data-label="Views">1,234,567</td>' * 9
    page = new_page(390)
    page.set_content(f'<style>{stylesheet()}</style><table class="{kind}"><tr><th>A story{cells}')
    assert bool(clipped(page)) == (kind == "plain")
