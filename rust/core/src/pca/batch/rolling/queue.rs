//! The merged moments of a queue of pieces, by two stacks. No piece is ever subtracted.

use crate::Result;
use crate::moments::{Extent, Moments};

/// The moments of some pieces, or the first cell among them that is not finite.
pub type Summary = Result<Moments>;

fn merged(earlier: Summary, later: Summary) -> Summary {
    let mut all = earlier?;
    all.merge(later?);
    Ok(all)
}

fn copied(summary: &Summary) -> Summary {
    summary.as_ref().map_err(Clone::clone)?.try_clone()
}

/// A queue of pieces whose merged moments take three merges a piece, on average.
pub struct Queue {
    cols: usize,
    /// From the newest to the oldest of the older pieces, each merged with those before it here.
    older: Vec<Summary>,
    newer: Vec<Summary>,
    /// All the newer pieces, merged.
    recent: Summary,
}

impl Queue {
    pub fn new(cols: usize) -> Self {
        Self { cols, older: Vec::new(), newer: Vec::new(), recent: Moments::empty(cols, Extent::Full) }
    }

    /// Adds a piece, after fading the others. Unless it `will_leave`, only the total is kept.
    pub fn push(&mut self, piece: Summary, halvings: f64, will_leave: bool) {
        if will_leave {
            self.newer.push(copied(&piece));
        }
        if let Ok(recent) = &mut self.recent {
            recent.tally.halve(halvings);
            match piece {
                Ok(piece) => recent.merge(piece),
                spoilt => self.recent = spoilt,
            }
        }
    }

    /// Drops the oldest pieces until `count` are left.
    pub fn keep(&mut self, count: usize) {
        while self.older.len() + self.newer.len() > count {
            if self.older.is_empty() {
                for piece in self.newer.drain(..).rev() {
                    self.older.push(if let Some(later) = self.older.last() {
                        merged(piece, copied(later))
                    } else {
                        piece
                    });
                }
                self.recent = Moments::empty(self.cols, Extent::Full);
            }
            self.older.pop();
        }
    }

    pub fn total(&self) -> Summary {
        self.older.last().map_or_else(|| copied(&self.recent), |older| merged(copied(older), copied(&self.recent)))
    }
}
