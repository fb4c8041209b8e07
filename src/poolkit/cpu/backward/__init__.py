"""The backward passes. Each gradient element belongs to one work item, which adds its terms in order."""
