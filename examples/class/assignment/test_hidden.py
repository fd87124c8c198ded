import unittest

from stats import median


class TestCare(unittest.TestCase):
    def test_median_unsorted(self):
        self.assertEqual(median([904, 117, 351]), 351)

    def test_input_is_unchanged(self):
        numbers = [904, 117, 351]
        median(numbers)
        self.assertEqual(numbers, [904, 117, 351])
