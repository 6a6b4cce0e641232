"""magpilot"""
