"""Reads folders of labelled pictures: Pascal VOC and YOLO text."""
