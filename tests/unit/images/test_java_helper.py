"""Finding the public class and `main` in Java source."""

import pytest

from sandbox_image.helpers.compile_java import main_class, outline

MAIN = "public static void main(String[] args) {}"


@pytest.mark.parametrize(
    ("source", "public", "main"),
    [
        (f"public final class A {{ {MAIN} }}", "A", "A"),
        (f"class A {{ {MAIN} }}", None, "A"),
        (f"public class A {{}} class B {{ {MAIN} }}", "A", "B"),
        (f"class A {{ {MAIN} }} public class B {{ {MAIN} }}", "B", "B"),
        (f"class A {{ public static class B {{ {MAIN} }} }} class C {{}}", None, "A$B"),
        (f"package a . b; import c.D; public class A {{ {MAIN} }}", "A", "a.b.A"),
        (f"// public class X {{\n/* package y; class Y {{ */ class A {{ {MAIN} }}", None, "A"),
        (f'class A {{ String s = "\\"}} public class X {{"; char c = \'"\'; {MAIN} }}', None, "A"),
        (f'class A {{ String s = """\n" }} class X {{\n"""; char c = \'}}\'; {MAIN} }}', None, "A"),
        (f'class A {{ String s = "http://x"; Object c = A.class; {MAIN} }}', None, "A"),
        (f'public @SuppressWarnings({{"a"}}) class A<T extends B> {{ {MAIN} }}', "A", "A"),
        (f"public record A(@B({{1}}) int x) {{ {MAIN} }}", "A", "A"),
        (f"public enum A {{ X {{}}, Y; {MAIN} }}", "A", "A"),
        ("class A {} interface B { static void main(final String... a) {} }", None, "B"),
        ("class A {} class B { static public void main (String a []) {} }", None, "B"),
        (f"class A {{ void main(String s) {{}} }} class B {{ {MAIN} }}", None, "B"),
        (f"public class Größe {{ {MAIN} }}", "Größe", "Größe"),
        ("class A {} public class B {}", "B", "B"),
        ('}} ) "unclosed /* class', None, "Main"),
        ("", None, "Main"),
    ],
)
def test_the_public_type_and_the_main_class_are_found(source, public, main):
    found = outline(source)

    assert (found.public_type, main_class([found])) == (public, main)


def test_another_files_main_is_used_only_when_the_code_has_none():
    runner = outline(f"public class Runner {{ {MAIN} }}")

    assert main_class([outline("public class A {}"), runner]) == "Runner"
    assert main_class([outline(f"class A {{ {MAIN} }}"), runner]) == "A"
