"""The page on which users label and correct images. See docs/labelling.md."""

from ivnet.review._forms import write_form_review_page
from ivnet.review._page import ReviewReport, write_review_page

__all__ = ["ReviewReport", "write_form_review_page", "write_review_page"]
