from concepts.things import NAMES, by_colour, labelled

import rex_captum


def test_a_class_opens_on_its_concepts_and_each_member_leads_to_its_image(read):
    rex_captum.audit(by_colour, labelled(), class_names=NAMES, out="sets")
    concepts, page = rex_captum.Concepts.load("sets/concepts.npz"), read()
    assert "red or green rests on 2 kinds of evidence" in page.inner_text("#classes")
    assert "Grouped by plain colour and texture" in page.inner_text("#classes")
    rows = page.locator("#classes .concept")
    assert [x.locator("a").count() for x in rows.all()] == [len(x.members) for x in concepts]
    rows.nth(1).locator("a").nth(2).click()
    assert page.get_by_role("heading", name=concepts[1].provenance[2].name, exact=True).is_visible()
