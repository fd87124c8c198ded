from tests.support.manual import code_blocks


def test_the_examples_of_the_testing_page_pass():
    names = {}
    exec("\n".join(code_blocks("docs/how-to/testing.md", "python")), names)
    examples = [example for name, example in names.items() if name.startswith("test_")]

    assert examples
    for example in examples:
        example()
