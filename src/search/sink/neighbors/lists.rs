//! The lists of a range search.

use bytemuck::{Pod, Zeroable};

/// A listed centre, with a lower bound on its distance.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Neighbor {
    pub center: u32,
    pub lower: f32,
}

/// What a row keeps beside its list.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Neighborhood {
    /// An upper bound on the distance of the nearest centre.
    pub upper: f32,
    pub radius: f32,
    /// The length of the list.
    pub len: u32,
}

impl Neighborhood {
    /// That of a row which has met no centre.
    pub const EMPTY: Self = Self { upper: f32::INFINITY, radius: f32::MAX, len: 0 };

    /// The listed centres that may be the nearest.
    #[inline(always)]
    pub fn candidates<'a>(
        &self,
        list: &'a mut [Neighbor],
    ) -> impl Iterator<Item = &'a mut Neighbor> + use<'a> {
        let upper = self.upper;
        list[..self.len as usize].iter_mut().filter(move |neighbor| neighbor.lower <= upper)
    }

    /// Lists a centre, if it may be within the radius.
    #[inline(always)]
    pub(super) fn insert(&mut self, list: &mut [Neighbor], neighbor: Neighbor) {
        if self.len as usize == list.len() {
            self.shrink(list);
        }
        list[self.len as usize] = neighbor;
        self.len += u32::from(neighbor.lower < self.radius);
    }

    /// Keeps the neighbours for which `keep` holds, which may change them.
    #[inline(always)]
    pub fn retain(&mut self, list: &mut [Neighbor], mut keep: impl FnMut(&mut Neighbor) -> bool) {
        let list = &mut list[..self.len as usize];
        let mut kept = 0;
        for index in 0..list.len() {
            let mut neighbor = list[index];
            let stays = keep(&mut neighbor);
            list[kept] = neighbor;
            kept += usize::from(stays);
        }
        self.len = kept as u32;
    }

    /// Lowers the radius of a full list by bisection, until at most three quarters of it are left. Many equal
    /// bounds can leave far fewer.
    #[inline(never)]
    fn shrink(&mut self, list: &mut [Neighbor]) {
        let (mut low, mut high) = (f32::MAX, 0.0);
        for &Neighbor { lower, .. } in list.iter() {
            (low, high) = (if lower < low { lower } else { low }, if lower > high { lower } else { high });
        }
        for _ in 0..12 {
            let middle = (low + high) / 2.0;
            let count = list.iter().map(|neighbor| u32::from(neighbor.lower < middle)).sum::<u32>() as usize;
            if 4 * count > 3 * list.len() {
                high = middle;
                continue;
            }
            low = middle;
            if 8 * count >= 5 * list.len() {
                break;
            }
        }
        self.radius = self.radius.min(low);
        let radius = self.radius;
        self.retain(list, |neighbor| neighbor.lower < radius);
    }
}

/// The lists of a block of rows. Each has room for `capacity` neighbours.
pub(crate) struct NeighborLists<'a> {
    pub neighborhoods: &'a mut [Neighborhood],
    pub lists: &'a mut [Neighbor],
    pub capacity: usize,
}

impl NeighborLists<'_> {
    /// A row's neighbourhood, and all the room of its list.
    #[inline(always)]
    pub fn of(&mut self, row: u32) -> (&mut Neighborhood, &mut [Neighbor]) {
        let row = row as usize;
        (&mut self.neighborhoods[row], &mut self.lists[row * self.capacity..][..self.capacity])
    }
}
