"""Tests that generate their own tables, queries and schedules."""
