"""From runs and their evaluations to tables, figures and one page."""
