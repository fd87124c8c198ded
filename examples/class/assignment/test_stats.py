import unittest

from stats import mean, median


class TestMean(unittest.TestCase):
    def test_mean_of_three(self):
        self.assertEqual(mean([1, 2, 6]), 3)

    def test_mean_keeps_fractions(self):
        self.assertEqual(mean([1, 2]), 1.5)

    def test_mean_of_nothing(self):
        with self.assertRaises(ValueError):
            mean([])


class TestMedian(unittest.TestCase):
    def test_median_odd(self):
        self.assertEqual(median([1, 5, 9]), 5)

    def test_median_even(self):
        self.assertEqual(median([1, 2, 4, 9]), 3)

    def test_median_of_one(self):
        self.assertEqual(median([7]), 7)
