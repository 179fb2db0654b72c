"""The controllers that headctl is compared with."""
