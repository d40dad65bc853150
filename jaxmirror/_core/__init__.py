"""Arrays, trees and checks: what every other folder uses."""
